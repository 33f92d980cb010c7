sources += files(
  'embedded/directory.c',
  'embedded/embedded.c',
  'embedded/reads.c',
  'embedded/shard.c',
  'embedded/worker.c',
  'embedded/writes.c',
  'keys.c',
  'open.c',
  'store.c',
)
