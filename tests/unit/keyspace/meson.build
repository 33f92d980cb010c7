unit_tests += {'keyspace': files(
  '../../support/sim_cluster.c',
  '../../support/sim_store.c',
  'test_formats.c',
  'test_import.c',
  'test_proxies.c',
  'test_release.c',
  'test_sharing.c',
  'test_stragglers.c',
)}
