sources += files(
  'loop.c',
)
