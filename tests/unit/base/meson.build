unit_tests += {'base': files(
  'test_containers.c',
  'test_scheduler.c',
  'test_text.c',
)}
