/* What usnicctl's commands share: their table, their words and their complaints. */
#ifndef CLIENT_CTL_COMMAND_H
#define CLIENT_CTL_COMMAND_H

#include <stdbool.h>
#include <stdio.h>

#include "proto/schema.h"

struct invocation {
	/* The words not yet used; NULL follows the last. */
	char **words;
	/* The row of the top table that the first word chose. */
	const struct command *top;
	bool json;
	bool pretty;
	bool details;
	bool help;
};

/*
 * A table of these ends with a NULL name. A shortened word means the first row that it fits, so
 * new rows go last: what scripts have abbreviated then keeps its meaning.
 */
struct command {
	const char *name;
	/* For help: what follows the name, and what it does. A row with no summary is not listed.
	 */
	const char *usage;
	const char *summary;
	/* Returns the exit status, having said why unless that is 0. */
	int (*execute)(struct invocation *invocation);
	/* In the top table: the object and its commands, the first of which is the default. */
	const struct schema_object *object;
	const struct command *commands;
	/* The words after the name are the command's own, options too. */
	bool own_options;
	/* It does more than show. */
	bool changes;
};

/* NULL if no row fits. */
const struct command *command_find(const struct command *table, const char *word);

/* Writes one safe line to stderr, and returns EXIT_FAILURE. */
int complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, with a hint at the help for the invocation's first word. */
int complain_of_usage(const struct invocation *invocation, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

#endif
