"""Write one dataset as WebDataset tars."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.shard import shard

if __name__ == "__main__":
    run(shard)
