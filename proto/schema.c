#include "proto/schema.h"

#include <errno.h>
#include <strings.h>

bool schema_list_has(const uint16_t *list, unsigned int attribute)
{
	for (; list && *list; list++)
		if (*list == attribute)
			return true;
	return false;
}

const char *schema_value_name(enum usnic_attribute attribute, uint64_t value)
{
	for (const struct schema_name *entry = schema_attributes[attribute].names;
	     entry && entry->name; entry++)
		if (entry->value == value)
			return entry->name;
	return NULL;
}

int schema_value_parse(enum usnic_attribute attribute, const char *name, uint32_t *ret_value)
{
	for (const struct schema_name *entry = schema_attributes[attribute].names;
	     entry && entry->name; entry++) {
		if (strcasecmp(entry->name, name) == 0) {
			*ret_value = entry->value;
			return 0;
		}
	}
	return -EINVAL;
}
