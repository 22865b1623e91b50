#include "proto/filter.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "common/util.h"

enum {
	/* Longer than any text field: those are names of processes, devices and versions. */
	TEXT_LENGTH_MAX = 255,
	GUID_GROUPS = 4,
	GUID_GROUP_DIGITS = 4,
};

/* One item of a list of values. */
struct filter_choice {
	/* The field that tells whether the choice holds. */
	enum usnic_attribute attribute;
	bool ends_condition;
	/* A number, inclusive; for bits, low is the one bit, or 0 for none. */
	uint64_t low, high;
	struct in6_addr gid;
	char *text;
	/* With a device's name: the port too, unless 0. */
	uint32_t port;
};

struct key {
	const char *name;
	enum usnic_attribute attribute;
	/* The value is DEV/PORT. */
	bool has_port;
};

static bool key_at(const struct schema_object *object, size_t index, struct key *ret_key)
{
	static const struct key prefixes[] = {
		{ "dev", USNIC_ATTR_DEV_NAME, false },
		{ "link", USNIC_ATTR_DEV_NAME, true },
	};
	const uint16_t *lists[] = { object->fields, object->details };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (!schema_list_has(object->fields, USNIC_ATTR_DEV_NAME))
			break;
		if (prefixes[i].has_port && !schema_list_has(object->fields, USNIC_ATTR_PORT))
			continue;
		if (index-- == 0) {
			*ret_key = prefixes[i];
			return true;
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		for (const uint16_t *type = lists[i]; type && *type; type++) {
			if (schema_attributes[*type].type == SCHEMA_NEST || index-- != 0)
				continue;
			*ret_key = (struct key){ schema_attributes[*type].name, *type, false };
			return true;
		}
	}
	return false;
}

const char *filter_key(const struct schema_object *object, size_t index)
{
	struct key key;

	return key_at(object, index, &key) ? key.name : NULL;
}

static void list_word(struct refusal *list, const char *word)
{
	size_t used = strlen(list->text);

	(void)snprintf(list->text + used, sizeof(list->text) - used, "%s%s", used ? ", " : "",
		       word);
}

static int find_key(const struct schema_object *object, const char *word, struct key *ret_key,
		    struct refusal *refusal)
{
	struct refusal candidates = { "" };
	struct key found = { 0 };
	struct key key;
	size_t count = 0;

	for (size_t i = 0; key_at(object, i, &key); i++) {
		if (strcmp(word, key.name) == 0) {
			*ret_key = key;
			return 0;
		}
		if (text_abbreviates(word, key.name)) {
			list_word(&candidates, key.name);
			found = key;
			count++;
		}
	}
	if (count == 0)
		return refuse(refusal, -EINVAL, "%s has no filter \"%.64s\"", object->name, word);
	if (count > 1)
		return refuse(refusal, -EINVAL, "filter \"%s\" could be any of %s", word,
			      candidates.text);
	*ret_key = found;
	return 0;
}

static int parse_range(struct filter_choice *choice, const char *item, struct refusal *refusal)
{
	const struct schema_attribute *schema = &schema_attributes[choice->attribute];
	const char *end = text_scan_number(item, &choice->low);

	choice->high = choice->low;
	if (end && *end == '-')
		end = text_scan_number(end + 1, &choice->high);
	if (!end || *end)
		return refuse(refusal, -EINVAL,
			      "%s takes numbers and ranges such as 1,4-9,0x1a, not \"%.64s\"",
			      schema->name, item);
	if (choice->low > choice->high)
		return refuse(refusal, -EINVAL, "the range %.64s of %s runs backwards", item,
			      schema->name);
	if (schema->type == SCHEMA_U32 && choice->high > UINT32_MAX)
		return refuse(refusal, -EINVAL, "%s has 32 bits, too few for %.64s", schema->name,
			      item);
	return 0;
}

static int parse_guid(struct filter_choice *choice, const char *item, struct refusal *refusal)
{
	const char *group = item;

	for (int left = GUID_GROUPS; left > 0; left--) {
		if (strspn(group, "0123456789abcdefABCDEF") != GUID_GROUP_DIGITS ||
		    group[GUID_GROUP_DIGITS] != (left > 1 ? ':' : '\0'))
			return refuse(refusal, -EINVAL,
				      "%s takes GUIDs such as 0200:00ff:fe00:0001, not \"%.64s\"",
				      schema_attributes[choice->attribute].name, item);
		choice->low = choice->low << 16 | strtoul(group, NULL, 16);
		group += GUID_GROUP_DIGITS + 1;
	}
	choice->high = choice->low;
	return 0;
}

static int parse_name(struct filter_choice *choice, const char *item, struct refusal *refusal)
{
	const struct schema_attribute *schema = &schema_attributes[choice->attribute];
	struct refusal names = { "" };
	uint32_t value = 0;

	if (schema_value_parse(choice->attribute, item, &value) == 0 ||
	    (schema->format == SCHEMA_BITS && strcasecmp(item, "none") == 0)) {
		choice->low = choice->high = value;
		return 0;
	}
	for (const struct schema_name *entry = schema->names; entry->name; entry++)
		list_word(&names, entry->name);
	return refuse(refusal, -EINVAL, "%s cannot be \"%.32s\", only %s", schema->name, item,
		      names.text);
}

static int parse_bool(struct filter_choice *choice, const char *item, struct refusal *refusal)
{
	static const char *const words[] = { "off", "on", "false", "true", "no", "yes", "0", "1" };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (strcasecmp(item, words[i]) == 0) {
			choice->low = choice->high = i % 2;
			return 0;
		}
	}
	return refuse(refusal, -EINVAL, "%s is on or off, not \"%.64s\"",
		      schema_attributes[choice->attribute].name, item);
}

static int parse_gid(struct filter_choice *choice, const char *item, struct refusal *refusal)
{
	if (inet_pton(AF_INET6, item, &choice->gid) == 1)
		return 0;
	choice->gid = (struct in6_addr){ .s6_addr = { [10] = 0xff, [11] = 0xff } };
	if (inet_pton(AF_INET, item, &choice->gid.s6_addr[12]) == 1)
		return 0;
	return refuse(refusal, -EINVAL, "%s takes IPv6 or IPv4 addresses, not \"%.64s\"",
		      schema_attributes[choice->attribute].name, item);
}

static int parse_text(struct filter_choice *choice, const char *item, bool has_port,
		      struct refusal *refusal)
{
	const char *slash = has_port ? strchr(item, '/') : NULL;
	size_t length = slash ? (size_t)(slash - item) : strlen(item);

	if (length > TEXT_LENGTH_MAX)
		return refuse(refusal, -EINVAL, "\"%.32s...\" is too long for a name", item);
	if (slash && strcmp(slash, "/-") != 0) {
		uint64_t port = 0;
		const char *end = text_scan_number(slash + 1, &port);

		if (!end || *end || port == 0 || port > UINT32_MAX)
			return refuse(refusal, -EINVAL,
				      "link takes DEV/PORT such as usnic0/1, not \"%.64s\"", item);
		choice->port = port;
	}
	choice->text = strndup(item, length);
	return choice->text ? 0 : refuse(refusal, -ENOMEM, "there is no memory for the filter");
}

static int parse_choice(struct filter_choice *choice, const struct key *key, const char *item,
			struct refusal *refusal)
{
	const struct schema_attribute *schema = &schema_attributes[key->attribute];

	*choice = (struct filter_choice){ .attribute = key->attribute };
	if (!item[0])
		return refuse(refusal, -EINVAL, "a value of %s is empty", key->name);
	if (schema->type == SCHEMA_TEXT)
		return parse_text(choice, item, key->has_port, refusal);
	if (schema->type == SCHEMA_GID)
		return parse_gid(choice, item, refusal);
	if (schema->type == SCHEMA_BOOL)
		return parse_bool(choice, item, refusal);
	if (schema->names)
		return parse_name(choice, item, refusal);
	if (schema->format == SCHEMA_GUID)
		return parse_guid(choice, item, refusal);
	return parse_range(choice, item, refusal);
}

static int add_choice(struct filter *filter, const struct key *key, const char *item,
		      struct refusal *refusal)
{
	struct filter_choice *choices =
		reallocarray(filter->choices, filter->count + 1, sizeof(*choices));
	int error;

	if (!choices)
		return refuse(refusal, -ENOMEM, "there is no memory for the filter");
	filter->choices = choices;
	error = parse_choice(&choices[filter->count], key, item, refusal);
	if (!error)
		filter->count++;
	return error;
}

static void drop_choices(struct filter *filter, size_t kept)
{
	while (filter->count > kept)
		free(filter->choices[--filter->count].text);
}

int filter_add(struct filter *filter, const char *key, const char *values, struct refusal *refusal)
{
	size_t before = filter->count;
	struct key found;
	char *copy;
	int error = find_key(filter->object, key, &found, refusal);

	if (error)
		return error;
	if (!values)
		return refuse(refusal, -EINVAL, "filter %s needs a value", found.name);
	copy = strdup(values);
	if (!copy)
		return refuse(refusal, -ENOMEM, "there is no memory for the filter");
	for (char *rest = copy; rest && !error;)
		error = add_choice(filter, &found, strsep(&rest, ","), refusal);
	/* A process's name may itself have a comma. */
	if (!error && found.attribute == USNIC_ATTR_COMM && strlen(values) <= TEXT_LENGTH_MAX)
		error = add_choice(filter, &found, values, refusal);
	free(copy);
	if (error)
		drop_choices(filter, before);
	else
		filter->choices[filter->count - 1].ends_condition = true;
	return error;
}

void filter_done(struct filter *filter)
{
	drop_choices(filter, 0);
	free(filter->choices);
	filter->choices = NULL;
}

static bool text_matches(const struct filter_choice *choice, const char *text)
{
	char shown[TEXT_ESCAPED_SIZE(TEXT_LENGTH_MAX)];

	return strcasecmp(choice->text, text) == 0 ||
	       strcasecmp(choice->text, text_escape(shown, sizeof(shown), text)) == 0;
}

/* Whether the choice is the address of "ADDRESS:PORT", with or without the brackets of IPv6. */
static bool address_matches(const struct filter_choice *choice, const char *text)
{
	const char *colon = strrchr(text, ':');
	size_t size = colon ? (size_t)(colon - text) : 0;

	if (size > 2 && text[0] == '[' && choice->text[0] != '[') {
		text++;
		size -= 2;
	}
	return strlen(choice->text) == size && strncasecmp(choice->text, text, size) == 0;
}

static bool field_matches(const struct filter_choice *choice, const struct field *field)
{
	const struct schema_attribute *schema = &schema_attributes[choice->attribute];

	if (schema->flags & SCHEMA_ENDPOINT && address_matches(choice, field->data))
		return true;
	if (schema->type == SCHEMA_TEXT)
		return text_matches(choice, field->data);
	if (schema->type == SCHEMA_GID)
		return field->size == sizeof(choice->gid) &&
		       memcmp(field->data, choice->gid.s6_addr, sizeof(choice->gid)) == 0;
	if (schema->format == SCHEMA_BITS && choice->low)
		return field->number & choice->low;
	return field->number >= choice->low && field->number <= choice->high;
}

/* Of a field that repeats, any value may match. */
static bool choice_matches(const struct filter_choice *choice, const struct field *object)
{
	const struct field *field;

	if (choice->port && choice->port != field_number(object, USNIC_ATTR_PORT, 0))
		return false;
	record_for_each(field, object)
		if (field->attribute == choice->attribute && field_matches(choice, field))
			return true;
	return false;
}

bool filter_matches(const struct filter *filter, const struct field *object)
{
	bool holds = false;

	for (size_t i = 0; i < filter->count; i++) {
		holds = holds || choice_matches(&filter->choices[i], object);
		if (!filter->choices[i].ends_condition)
			continue;
		if (!holds)
			return false;
		holds = false;
	}
	return true;
}

bool filter_needs_details(const struct filter *filter)
{
	for (size_t i = 0; i < filter->count; i++)
		if (schema_list_has(filter->object->details, filter->choices[i].attribute))
			return true;
	return false;
}

/* The choice of a condition that allows the attribute only one value, or NULL. */
static const struct filter_choice *only_choice(const struct filter *filter,
					       enum usnic_attribute attribute)
{
	for (size_t i = 0; i < filter->count; i++) {
		const struct filter_choice *choice = &filter->choices[i];

		if (choice->attribute == attribute && choice->low == choice->high &&
		    choice->ends_condition && (i == 0 || choice[-1].ends_condition))
			return choice;
	}
	return NULL;
}

void filter_narrow(const struct filter *filter, struct record *request)
{
	const struct filter_choice *device = only_choice(filter, USNIC_ATTR_DEV_NAME);
	const struct filter_choice *id = only_choice(filter, filter->object->id);

	if (device)
		record_put_text(request, device->attribute, device->text);
	/* A request names its device in one way. */
	if (id && !(device && id->attribute == USNIC_ATTR_DEV_INDEX))
		record_put_number(request, id->attribute, id->low);
}
