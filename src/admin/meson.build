sources += files(
  'access.c',
  'admin.c',
  'host.c',
  'metrics.c',
  'migration.c',
  'peer_port.c',
  'peers.c',
  'request.c',
  'sharing.c',
)
