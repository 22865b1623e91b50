/* The daemon's command line. */
#ifndef DAEMON_OPTIONS_H
#define DAEMON_OPTIONS_H

#include <stdbool.h>

#include "common/refusal.h"

struct options {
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
