sources += files(
  'conductor.c',
  'leaving.c',
  'migration.c',
  'orders.c',
  'source.c',
  'status.c',
  'stored.c',
  'subtrees.c',
  'switches.c',
)
