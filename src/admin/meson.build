sources += files(
  'admin.c',
  'host.c',
  'metrics.c',
  'peer_port.c',
  'peers.c',
  'sharing.c',
)
