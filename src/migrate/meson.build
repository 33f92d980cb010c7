sources += files(
  'conductor.c',
  'direct.c',
  'leaving.c',
  'migration.c',
  'orders.c',
  'reversal.c',
  'source.c',
  'status.c',
  'stored.c',
  'subtrees.c',
  'switches.c',
)
