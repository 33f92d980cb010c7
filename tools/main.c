#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "commands.h"

static const struct command {
    const char *name;
    const char *summary;
    enum exit_status (*run)(char **arguments);
    void (*help)(void);
} commands[] = {
    {"serve", "serve ZooKeeper and etcd clients", command_serve, command_serve_help},
    {"import", "take in a ZooKeeper's or etcd's data", command_import, command_import_help},
    {"export", "write files that ZooKeeper or etcd starts from", command_export,
     command_export_help},
    {"verify", "compare two servers or snapshots", command_verify, command_verify_help},
    {"migrate", "move a running cluster here, or back", command_migrate, command_migrate_help},
    {"advise", "say which prefixes native clients could have", command_advise, command_advise_help},
    {"share", "let native Oxia clients write a prefix", command_share, command_share_help},
    {"unshare", "take a prefix back from them", command_unshare, command_share_help},
    {"release", "hand a keyspace to native clients for good", command_release,
     command_release_help},
};

static void print_usage(FILE *out)
{
    fprintf(out, "usage: oxbridge COMMAND [--help]\n\n");
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        fprintf(out, "  %-10s%s\n", commands[i].name, commands[i].summary);
}

static int asks_for_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static enum exit_status run(const struct command *command, char **arguments)
{
    for (char **argument = arguments; *argument; argument++) {
        if (asks_for_help(*argument)) {
            command->help();
            return EXIT_DONE;
        }
    }
    return command->run(arguments);
}

int main(int argc, char **argv)
{
    /* Both are reported by the call that fails. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    const char *name = argc > 1 ? argv[1] : "";
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return (int)run(&commands[i], argv + 2);
    if (strcmp(name, "--version") == 0) {
        puts("oxbridge " OXBRIDGE_VERSION);
        return EXIT_DONE;
    }
    if (asks_for_help(name) || strcmp(name, "help") == 0) {
        print_usage(stdout);
        return EXIT_DONE;
    }
    if (*name)
        fprintf(stderr, "oxbridge: there is no command \"%s\"\n", name);
    print_usage(stderr);
    return EXIT_USAGE;
}
