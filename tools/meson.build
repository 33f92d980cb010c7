programs = {
  'oxbridge': files(
    'export.c',
    'import.c',
    'main.c',
    'plan.c',
    'plan_file.c',
    'report.c',
    'serve.c',
    'share.c',
    'transfer.c',
    'verify.c',
  ),
  'oxbridge-bench': files(
    'bench/etcd.c',
    'bench/main.c',
    'bench/run.c',
    'bench/zookeeper.c',
  ),
}
