"""The adapter to DVC. No other module imports DVC or DVCLive, or handles their objects. Import it late, as it is slow.

It uses no name of DVC's that starts with an underscore. But DVC documents only `dvc.api` and its commands, so these
parts may change in any release. tests/test_dvc_adapter.py and tests/test_pipeline.py compare them with `dvc repro`.

- `Repo`, with its config, index, cache and `checkout`: a command would start Python and DVC again for each call.
- `Repo.reproduce(repro_fn=)`, the steps of `Stage.run`, `rwlocked` and `unlocked_repo`: DVC has no other way to run a
  stage in this process, where torch and the backbone are already loaded.
- `to_lockfile` and `modify_yaml`: DVC rewrites dvc.lock in place after every stage, which is slow and not atomic.
- `read_param_file`, which is wrapped during a run: DVC would parse params.yaml several times for each stage.
- The files of the run cache, and `to_single_stage_lockfile`: no command removes one false record.
- `Tree`, `hash_file` and `rwlock`: `dvc add` cannot cache files before they are in place, so a failure would leave
  data/ and data.dvc apart.
- `State.save` and the cache's `add`: DVC would hash each output a second time, and copy the backbone's weights.
- `make_lock` and `scm_context`: no command mends DVC's list of busy paths, or stages a file only if DVC would.
"""

from keepsight.pipeline.with_dvc.cache import cache_folder, cached_outputs, committed_file, share_cache
from keepsight.pipeline.with_dvc.pinning import DataCache, Files, data_cache
from keepsight.pipeline.with_dvc.project import checkout, guarding_busy_list, initialise, repository
from keepsight.pipeline.with_dvc.running import reproduce

__all__ = [
    "DataCache",
    "Files",
    "cache_folder",
    "cached_outputs",
    "checkout",
    "committed_file",
    "data_cache",
    "guarding_busy_list",
    "initialise",
    "repository",
    "reproduce",
    "share_cache",
]
