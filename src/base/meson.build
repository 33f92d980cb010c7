sources += files(
  'arena.c',
  'buf.c',
  'error.c',
  'heap.c',
  'jute.c',
  'log.c',
  'map.c',
  'memory.c',
  'protobuf.c',
  'scheduler.c',
  'settings.c',
  'text.c',
)
