# scripts/test installs Criterion; without it, only the product is built.
criterion = dependency('criterion', required: false)
if not criterion.found()
  subdir_done()
endif

test_includes = include_directories('.')

# One program a layer; each folder adds its own.
unit_tests = {}
subdir('unit/base')

foreach name, test_sources : unit_tests
  test(name,
    executable('test-' + name, test_sources,
               include_directories: test_includes, dependencies: [oxbridge_dep, criterion]),
    timeout: 600)
endforeach
