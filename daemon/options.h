/* The daemon's command line. */
#ifndef DAEMON_OPTIONS_H
#define DAEMON_OPTIONS_H

#include <stdbool.h>

#include "common/refusal.h"

enum options_bus {
	OPTIONS_BUS_NONE,
	OPTIONS_BUS_SYSTEM,
	OPTIONS_BUS_SESSION,
};

struct options {
	enum options_bus bus;
	/* The main file, with a conf.d beside it; NULL for the built-in configuration. */
	const char *config_path;
	/* If not given, the file need not exist. */
	bool config_given;
	bool check_config;
	/* The interface of the built-in device, or NULL; and its type, or NULL. */
	const char *netdev;
	const char *type;
	/* Each -1 unless given. */
	int ready_fd;
	int idle_seconds;
	bool remove_dir;
	bool quiet;
	bool help;
	bool version;
};

extern const char options_usage[];

int options_parse(int argc, char **argv, struct options *ret_options, struct refusal *refusal);

#endif
