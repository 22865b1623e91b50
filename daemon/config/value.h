/* The kinds of value in the configuration. No sentence here repeats the key. */
#ifndef DAEMON_CONFIG_VALUE_H
#define DAEMON_CONFIG_VALUE_H

#include "daemon/config.h"

/* A name that the system knows, or any number. */
typedef int value_id_parser(const char *text, uint32_t *ret_id, struct refusal *refusal);

int value_user(const char *text, uint32_t *ret_id, struct refusal *refusal);
int value_group(const char *text, uint32_t *ret_id, struct refusal *refusal);
/* Adds words, which commas or blanks separate, to a list. No word at all empties it. */
int value_ids(const char *text, value_id_parser *parse, struct id_list *list,
	      struct refusal *refusal);

int value_limit(const char *text, enum quota_kind kind, uint64_t *ret_limit,
		struct refusal *refusal);
int value_netlink(const char *text, enum config_netlink *ret_netlink, struct refusal *refusal);
/* Writes the form that struct config promises. */
int value_address(const char *text, char *ret_address, size_t size, struct refusal *refusal);

#endif
