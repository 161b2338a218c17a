"""Where the modules of earlier releases are now. `keepsight refresh` carries a vendored project's edits there."""

from keepsight.commands.project.template import LIBRARY

# Within keepsight, the old module and its present name.
MOVED = {
    "backbones.device": "distributed.device",
    "backbones.folder": "artifacts.backbone_info",
    "backbones.seams": "backbones.towers",
    "benchmarking.frozen_rows": "commands.bench.frozen_rows",
    "benchmarking.moe_rows": "commands.bench.moe_rows",
    "benchmarking.plain": "commands.bench.plain",
    "benchmarking.plain_moe": "commands.bench.plain_moe",
    "benchmarking.suite": "commands.bench.suite",
    "benchmarking.timing": "commands.bench.timing",
    "benchmarking.workload": "commands.bench.workload",
    "cli": "commands.cli",
    "comparing.formats": "report.comparing.formats",
    "comparing.grouping": "report.comparing.grouping",
    "comparing.ranking": "report.comparing.ranking",
    "comparing.runs": "commands.compare",
    "data.embeddings": "artifacts.embeddings",
    "data.features": "artifacts.features",
    "data.images": "artifacts.images",
    "data.parallel": "distributed.parallel",
    "data.shards": "artifacts.shards",
    "data.sources.archives": "data.readers.archives",
    "data.sources.coco": "data.readers.coco",
    "data.sources.coop": "data.readers.coop",
    "data.sources.detection": "data.readers.detection",
    "data.sources.flickr": "data.readers.flickr",
    "data.sources.flowers": "data.readers.flowers",
    "data.sources.folders": "data.readers.folders",
    "data.sources.hub": "data.readers.hub",
    "data.sources.label_table": "data.readers.label_table",
    "data.sources.listing": "data.readers.listing",
    "data.sources.locating": "data.readers.locating",
    "data.sources.parquet": "data.readers.parquet",
    "data.sources.tables": "data.readers.tables",
    "data.sources.tars": "data.readers.tars",
    "data.sources.text_benchmarks": "data.readers.text_benchmarks",
    "data.sources.text_table": "data.readers.text_table",
    "data.sources.topics": "data.readers.topics",
    "data.sources.voc": "data.readers.voc",
    "data.store": "artifacts.store",
    "data.texts": "artifacts.texts",
    "data.views": "artifacts.views",
    "layout": "artifacts.layout",
    "learning.checkpoint": "artifacts.checkpoint",
    "methods.experts": "methods.parts.experts",
    "methods.gaussians": "methods.parts.gaussians",
    "methods.heads": "methods.parts.heads",
    "methods.tuning": "methods.parts.tuning",
    "methods.weights": "methods.parts.weights",
    "metrics.scr_files": "artifacts.scr_files",
    "project.adding": "commands.add",
    "project.checks": "pipeline.checks",
    "project.creating": "commands.init",
    "project.describing": "commands.describe",
    "project.first_run": "commands.first_run",
    "project.inventory": "commands.datasets",
    "project.params_file": "commands.project.params_file",
    "project.pinned": "commands.project.pinned",
    "project.presets": "commands.project.presets",
    "project.pruning": "pipeline.pruning",
    "project.refreshing": "commands.refresh",
    "project.template": "commands.project.template",
    "project.tools": "commands.project.tools",
    "project.using": "commands.use",
    "scaling.launching": "distributed.launching",
    "scaling.memory": "distributed.memory",
    "scaling.roles": "distributed.roles",
    "scaling.splitting": "distributed.splitting",
    "scenarios.classifying": "scenarios.parts.classifying",
    "scenarios.encoding": "scenarios.parts.encoding",
    "scenarios.multi_label.scores": "artifacts.presence",
    "scenarios.plan_files": "artifacts.plan_files",
    "scenarios.planning": "scenarios.parts.planning",
    "scenarios.predictions": "artifacts.predictions",
    "scenarios.provenance": "pipeline.provenance",
    "scenarios.reading": "scenarios.parts.reading",
    "scenarios.reporting": "pipeline.reporting",
    "scenarios.results": "pipeline.results",
    "scenarios.retention": "pipeline.retention",
    "scenarios.similarity": "pipeline.similarity",
    "scenarios.viewing": "scenarios.parts.viewing",
    "serving.bundle": "artifacts.bundle",
    "serving.code": "inference.code",
    "serving.exporting": "commands.export",
    "serving.files": "inference.files",
    "serving.model": "inference.model",
    "storage": "artifacts.storage",
    "artifacts.taught": "artifacts.selected",
    "commands.project.new_folder": "artifacts.new_folder",
    "pipeline.viewing": "scenarios.parts.viewing",
    "scenarios.multi_label.plan": "scenarios.multi_label.check",
}

# Modules whose code went into others. No edit of them can be merged.
DISSOLVED: dict[str, tuple[str, ...]] = {
    "backbones.attention": ("methods.arcl.attention", "backbones.towers"),
    "backbones.prompts": ("methods.multi_label.prompts", "methods.parts.prompted_text"),
    "backbones.remembering": ("backbones.backbone",),
    "benchmarking.in_process": ("pipeline.runner",),
    "methods.keepsight.kernel": ("learning.kernel", "methods.keepsight.held_out"),
    "project.fingerprints": ("pipeline.digests", "pipeline.imports"),
    "scenarios.class_incremental.encode": ("scenarios.parts.encoding",),
    "scenarios.class_incremental.model": ("scenarios.backbone",),
    "scenarios.class_incremental.scenario": ("scenarios.choice", "scenarios.backbone", "pipeline.stages"),
    "scenarios.generation.model": ("scenarios.backbone",),
    "scenarios.generation.scenario": ("scenarios.choice", "scenarios.backbone", "pipeline.stages"),
    "scenarios.multi_label.encode": ("scenarios.parts.encoding",),
    "scenarios.multi_label.model": ("scenarios.backbone",),
    "scenarios.multi_label.scenario": ("scenarios.choice", "scenarios.backbone", "pipeline.stages"),
    "artifacts.repeats": ("data.repeats",),
    "learning.lifecycle": ("learning.core", "learning.description"),
    "pipeline.stages.novelty": ("inference.rejection",),
    "pipeline.stages.repeats": ("pipeline.stages.encode_appended",),
    "pipeline.with_dvc": ("pipeline.with_dvc.project", "pipeline.with_dvc.running", "pipeline.with_dvc.false_records"),
    "scenarios.generation.encode": ("scenarios.parts.encoding",),
    "scenarios.generation.plan": ("pipeline.checks", "pipeline.stages.plan"),
    "scenarios.protocol": ("scenarios.choice",),
    "scenarios.traits": ("scenarios.choice",),
}


def new_path(path: str) -> str:
    """The present path of a project's file. It is the same path unless a module moved whole."""
    module = _module(path)
    if module not in MOVED:
        return path
    return LIBRARY + MOVED[module].replace(".", "/") + ".py"


def successors(path: str) -> list[str]:
    """The modules that now hold the code of a project's file. There are none for a file that did not move."""
    if path == "stages/running.py":
        return ["keepsight.pipeline.script"]
    module = _module(path)
    if module in MOVED:
        return [f"keepsight.{MOVED[module]}"]
    return [f"keepsight.{heir}" for heir in DISSOLVED.get(module, ())]


def _module(path: str) -> str:
    """The name within keepsight, which is empty for a file outside the library."""
    if not path.startswith(LIBRARY):
        return ""
    return path.removeprefix(LIBRARY).removesuffix(".py").replace("/", ".")
