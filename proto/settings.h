/* A device's settings as people write them, in the configuration and on the command line. */
#ifndef PROTO_SETTINGS_H
#define PROTO_SETTINGS_H

#include "common/refusal.h"
#include "proto/schema.h"

/* Whether a word is this key, in any letter case and with '-' for '_'. */
bool settings_key_is(const char *word, const char *key);

struct setting_value {
	enum usnic_attribute attribute;
	/* Whichever the attribute's type asks for. The text is not a copy. */
	uint64_t number;
	const char *text;
};

/* Whether Linux would let an interface have this name. */
int settings_check_netdev(const char *name, struct refusal *refusal);

/* Reads one setting. The sentence of a refusal does not repeat the key. */
int settings_parse(const char *key, const char *value, struct setting_value *ret_value,
		   struct refusal *refusal);

#endif
