/* `oxbridge migrate rollback --force`, which talks to the legacy cluster and to no proxy. */
#pragma once

#include "commands.h"

void force_print_help(void);
enum exit_status force_rollback(char **arguments);
