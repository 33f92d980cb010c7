sources += files(
  'admin.c',
  'host.c',
  'metrics.c',
)
