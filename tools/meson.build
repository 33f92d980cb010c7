programs = {
  'oxbridge': files(
    'main.c',
    'plan.c',
    'plan_file.c',
    'serve.c',
    'share.c',
  ),
  'oxbridge-bench': files(
    'bench/etcd.c',
    'bench/main.c',
    'bench/run.c',
    'bench/zookeeper.c',
  ),
}
