/* The subcommands of `oxbridge`. Each takes the NULL-ended arguments after its name. */
#pragma once

enum exit_status {
    EXIT_DONE = 0,
    EXIT_TROUBLE = 1,
    EXIT_USAGE = 2,
    /* verify's, which are diff's. */
    EXIT_DIFFERENT = 1,
    EXIT_UNVERIFIED = 2,
};

enum exit_status command_serve(char **arguments);
void command_serve_help(void);

enum exit_status command_migrate(char **arguments);
void command_migrate_help(void);
enum exit_status command_advise(char **arguments);
void command_advise_help(void);
enum exit_status command_share(char **arguments);
enum exit_status command_unshare(char **arguments);
void command_share_help(void);
enum exit_status command_import(char **arguments);
void command_import_help(void);
enum exit_status command_export(char **arguments);
void command_export_help(void);
enum exit_status command_verify(char **arguments);
void command_verify_help(void);
enum exit_status command_release(char **arguments);
void command_release_help(void);
