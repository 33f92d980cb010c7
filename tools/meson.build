programs = {
  'oxbridge': files(
    'admin_client.c',
    'advise.c',
    'export.c',
    'import.c',
    'main.c',
    'migrate.c',
    'migrate_status.c',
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
