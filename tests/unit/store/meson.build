unit_tests += {'store': files(
  'test_conformance.c',
  'test_embedded.c',
  'test_shard_map.c',
  'test_value_log.c',
)}
