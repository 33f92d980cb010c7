unit_tests += {'simulation': simulated_cluster + files(
  'clients.c',
  'dialect_etcd.c',
  'dialect_zk.c',
  'faults.c',
  'ledger.c',
  'legacy_cluster.c',
  'lockers.c',
  'test_keyspace.c',
  'test_migration.c',
)}
