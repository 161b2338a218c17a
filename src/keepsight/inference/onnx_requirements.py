"""The packages that `keepsight serve` needs for an ONNX export, beside a Keepsight installed with `--no-deps`."""

from importlib.metadata import version
from pathlib import Path

from keepsight.artifacts.storage import write_text
from keepsight.pictures.rendering import Rendering

FILE = "requirements.txt"
_FOR_SERVING = ("fastapi", "prometheus-client", "python-multipart", "uvicorn")
_FOR_KEEPSIGHT = ("pyyaml", "safetensors", "tqdm", "typer")
_FOR_ANSWERS = ("numpy", "onnxruntime", "pillow", "pillow-heif", "tifffile")
_FOR_DEEP_COLOUR = "imagecodecs"  # as large as ONNX Runtime


def write(folder: Path, rendering: Rendering) -> None:
    """Each has the version that is installed here, so that a server decodes images as training did."""
    lines = ["# For `keepsight serve` on this folder. Install Keepsight itself with --no-deps."]
    for name in sorted((*_FOR_SERVING, *_FOR_KEEPSIGHT, *_FOR_ANSWERS)):
        lines.append(f"{name}=={version(name)}")
    deep_colour = f"{_FOR_DEEP_COLOUR}=={version(_FOR_DEEP_COLOUR)}"
    lines.append("# For colour images with more than 8 bits a channel, and for compressed TIFF files with bands:")
    lines.append(deep_colour if rendering.value_range else f"# {deep_colour}")
    write_text(folder / FILE, "\n".join(lines) + "\n")
