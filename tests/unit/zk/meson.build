unit_tests += {'zk': files(
  'test_model.c',
)}
