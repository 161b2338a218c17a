"""Shard and encode a set of photos that is used without classes."""

from keepsight.pipeline.script import run
from keepsight.pipeline.stages.photos import photos

if __name__ == "__main__":
    run(photos, splits=True)
