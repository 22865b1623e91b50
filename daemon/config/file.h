/* The syntax of one configuration file: headings and settings, each with its line. */
#ifndef DAEMON_CONFIG_FILE_H
#define DAEMON_CONFIG_FILE_H

#include "common/refusal.h"

/* A handler's refusal ends the reading, and gets the file, the line and the key put before it. */
struct config_file_handlers {
	/* "[kind name]"; the name is empty if there is none. */
	int (*heading)(void *argument, unsigned int line, const char *kind, const char *name,
		       struct refusal *refusal);
	int (*setting)(void *argument, unsigned int line, const char *key, const char *value,
		       struct refusal *refusal);
};

/* -ENOENT only if the file does not exist. */
int config_file_read(const char *path, const struct config_file_handlers *handlers, void *argument,
		     struct refusal *refusal);

#endif
