#include "proto/settings.h"

#include <ctype.h>
#include <errno.h>
#include <net/if.h>
#include <string.h>

#include "common/text.h"
#include "common/util.h"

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

int settings_check_netdev(const char *name, struct refusal *refusal)
{
	if (!name[0] || strlen(name) >= IF_NAMESIZE || strpbrk(name, "/: \t\n\v\f\r") ||
	    strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
		return refuse(
			refusal, -EINVAL,
			"\"%.40s\" cannot name a network interface: that takes 1 to %d bytes, with no blank, / or :",
			name, IF_NAMESIZE - 1);
	return 0;
}

static int parse_switch(const char *text, uint64_t *ret_number, struct refusal *refusal)
{
	static const char *const words[] = { "off", "on", "no", "yes", "false", "true", "0", "1" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*ret_number = i % 2;
			return 0;
		}
	}
	return refuse(refusal, -EINVAL, "\"%.40s\" is neither on nor off", text);
}

static int parse_name(struct setting_value *value, const char *expected, struct refusal *refusal)
{
	uint32_t number;

	if (schema_value_parse(value->attribute, value->text, &number))
		return refuse(refusal, -EINVAL, "\"%.40s\" is not %s", value->text, expected);
	value->number = number;
	return 0;
}

static int parse_number(const char *text, uint64_t *ret_number, struct refusal *refusal)
{
	uint64_t number;
	const char *end = text_scan_number(text, &number);

	if (!end || *end || number > UINT32_MAX)
		return refuse(refusal, -EINVAL,
			      "\"%.40s\" is not a whole number of at most 32 bits", text);
	*ret_number = number;
	return 0;
}

static int parse_value(struct setting_value *value, struct refusal *refusal)
{
	switch (value->attribute) {
	case USNIC_ATTR_UNSPEC:
		return refuse(
			refusal, -EINVAL,
			"unknown key; a device has type, vfs, wq_per_vf, rq_per_vf, cq_per_vf, intr_per_vf, vendor_id, part_id, netdev, steering and other_namespaces");
	case USNIC_ATTR_DEV_TYPE:
		return parse_name(value, "a type of device", refusal);
	case USNIC_ATTR_STEERING:
		return parse_name(value, "auto, tc or relay", refusal);
	case USNIC_ATTR_OTHER_NAMESPACES:
		return parse_switch(value->text, &value->number, refusal);
	case USNIC_ATTR_NETDEV_NAME:
		return value->text[0] ? settings_check_netdev(value->text, refusal) : 0;
	default:
		return parse_number(value->text, &value->number, refusal);
	}
}

int settings_parse(const char *key, const char *value, struct setting_value *ret_value,
		   struct refusal *refusal)
{
	struct setting_value parsed = { .attribute = attribute_of(key), .text = value };
	int error = parse_value(&parsed, refusal);

	if (!error)
		*ret_value = parsed;
	return error;
}
