sources += files(
  'conductor.c',
  'migration.c',
  'orders.c',
  'source.c',
  'status.c',
  'stored.c',
  'subtrees.c',
  'switches.c',
)
