/* Choosing objects by the values of their fields. docs/usnicctl.md gives the syntax. */
#ifndef PROTO_FILTER_H
#define PROTO_FILTER_H

#include "common/refusal.h"
#include "proto/record.h"
#include "proto/schema.h"

struct filter_choice;

/* Conditions that must all hold. With only `object` set, it matches every object of that type. */
struct filter {
	const struct schema_object *object;
	/* One condition's choices are neighbours. */
	struct filter_choice *choices;
	size_t count;
};

/* The keys that an object takes, one for each index from 0; then NULL. */
const char *filter_key(const struct schema_object *object, size_t index);

/*
 * Adds the condition that the field named by key, which may be shortened, has one of the values
 * in a comma-separated list. NULL for the list is refused as missing. A refusal (-EINVAL or
 * -ENOMEM) leaves the filter as it was.
 */
int filter_add(struct filter *filter, const char *key, const char *values, struct refusal *refusal);
void filter_done(struct filter *filter);

/* An object that lacks a field fails the conditions on it. */
bool filter_matches(const struct filter *filter, const struct field *object);

/* Whether a condition is on a field that only USNIC_ATTR_DETAILS brings. */
bool filter_needs_details(const struct filter *filter);

/* Adds to a get request the device name and the id, where the filter allows only one. */
void filter_narrow(const struct filter *filter, struct record *request);

#endif
