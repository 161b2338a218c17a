"""From a user's files to stored datasets, shards and samples."""
