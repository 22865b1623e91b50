#include "proto/settings.h"

#include <ctype.h>
#include <errno.h>

#include "common/text.h"

bool settings_key_is(const char *word, const char *key)
{
	for (; *word && *key; word++, key++)
		if ((*word == '-' ? '_' : tolower((unsigned char)*word)) != *key)
			return false;
	return *word == *key;
}

static enum usnic_attribute attribute_of(const char *key)
{
	if (settings_key_is(key, "vfs"))
		return USNIC_ATTR_MAX_VF;
	for (const uint16_t *attribute = schema_commands[USNIC_CMD_DEV_SET].optional; *attribute;
	     attribute++)
		if (settings_key_is(key, schema_attributes[*attribute].name))
			return *attribute;
	return USNIC_ATTR_UNSPEC;
}

int settings_parse(const char *key, const char *value, enum usnic_attribute *ret_attribute,
		   uint32_t *ret_number, struct refusal *refusal)
{
	enum usnic_attribute attribute = attribute_of(key);
	const char *end;
	uint64_t number;

	if (!attribute)
		return refuse(
			refusal, -EINVAL,
			"unknown key; a device has type, vfs, wq_per_vf, rq_per_vf, cq_per_vf, intr_per_vf, vendor_id and part_id");
	if (attribute == USNIC_ATTR_DEV_TYPE) {
		if (schema_value_parse(attribute, value, ret_number))
			return refuse(refusal, -EINVAL, "\"%.40s\" is not a type of device", value);
	} else {
		end = text_scan_number(value, &number);
		if (!end || *end || number > UINT32_MAX)
			return refuse(refusal, -EINVAL,
				      "\"%.40s\" is not a whole number of at most 32 bits", value);
		*ret_number = number;
	}
	*ret_attribute = attribute;
	return 0;
}
