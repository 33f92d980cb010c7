unit_tests += {'etcd': files(
  'test_containers.c',
  'test_gateway.c',
  'test_model.c',
)}
