sources += files(
  'source.c',
  'stored.c',
  'subtrees.c',
)
