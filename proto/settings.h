/* A device's settings as people write them, in the configuration and on the command line. */
#ifndef PROTO_SETTINGS_H
#define PROTO_SETTINGS_H

#include "common/refusal.h"
#include "proto/schema.h"

/* Whether a word is this key, in any letter case and with '-' for '_'. */
bool settings_key_is(const char *word, const char *key);

/* Reads one setting. The sentence of a refusal does not repeat the key. */
int settings_parse(const char *key, const char *value, enum usnic_attribute *ret_attribute,
		   uint32_t *ret_number, struct refusal *refusal);

#endif
