#include "daemon/config/value.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define SEPARATORS ", \t"
#define LOOPBACK "127.0.0.1"
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

enum {
	BITS_PER_PREFIX = 10
};

static bool is_one_of(const char *text, const char *const *words)
{
	for (; *words; words++)
		if (strcasecmp(text, *words) == 0)
			return true;
	return false;
}

static bool is_off(const char *text)
{
	return is_one_of(text, WORDS("off", "no", "false"));
}

static bool parse_number(const char *text, uint32_t highest, uint32_t *ret_number)
{
	uint64_t number;
	const char *end = text_scan_number(text, &number);

	if (!end || *end || number > highest)
		return false;
	*ret_number = number;
	return true;
}

/* Names may differ in case alone, so this is only the second choice. */
static const char *lower_case(const char *text, char lower[LOGIN_NAME_MAX])
{
	(void)snprintf(lower, LOGIN_NAME_MAX, "%s", text);
	for (char *letter = lower; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return lower;
}

int value_user(const char *text, uint32_t *ret_id, struct refusal *refusal)
{
	const struct passwd *user;
	char lower[LOGIN_NAME_MAX];

	if (parse_number(text, UINT32_MAX - 1, ret_id))
		return 0;
	user = getpwnam(text);
	if (!user)
		user = getpwnam(lower_case(text, lower));
	if (!user)
		return refuse(refusal, -EINVAL, "there is no user \"%.64s\"", text);
	*ret_id = user->pw_uid;
	return 0;
}

int value_group(const char *text, uint32_t *ret_id, struct refusal *refusal)
{
	const struct group *group;
	char lower[LOGIN_NAME_MAX];

	if (parse_number(text, UINT32_MAX - 1, ret_id))
		return 0;
	group = getgrnam(text);
	if (!group)
		group = getgrnam(lower_case(text, lower));
	if (!group)
		return refuse(refusal, -EINVAL, "there is no group \"%.64s\"", text);
	*ret_id = group->gr_gid;
	return 0;
}

static int add_id(const char *word, value_id_parser *parse, struct id_list *list,
		  struct refusal *refusal)
{
	uint32_t *ids;
	int error;

	if (strcmp(word, "*") == 0) {
		list->all = true;
		return 0;
	}
	ids = reallocarray(list->ids, list->count + 1, sizeof(*ids));
	if (!ids)
		return refuse(refusal, -ENOMEM, "there is no memory for the list");
	list->ids = ids;
	error = parse(word, &ids[list->count], refusal);
	if (!error)
		list->count++;
	return error;
}

int value_ids(const char *text, value_id_parser *parse, struct id_list *list,
	      struct refusal *refusal)
{
	char *copy = strdup(text);
	char *rest = copy;
	const char *word;
	int error = 0;

	if (!copy)
		return refuse(refusal, -ENOMEM, "there is no memory for the list");
	if (!text[0])
		*list = (struct id_list){ .ids = list->ids };
	while (!error && (word = strsep(&rest, SEPARATORS)))
		if (word[0])
			error = add_id(word, parse, list, refusal);
	free(copy);
	return error;
}

static bool parse_size(const char *text, uint64_t *ret_size)
{
	static const char prefixes[] = "KMGT";
	uint64_t number;
	const char *unit = text_scan_number(text, &number);
	const char *prefix;
	unsigned int shift = 0;

	if (!unit)
		return false;
	unit += strspn(unit, " \t");
	prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
	if (prefix) {
		shift = BITS_PER_PREFIX * (unsigned int)(prefix - prefixes + 1);
		unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
	}
	if (!is_one_of(unit, WORDS("", "B")) || number > (uint64_t)INT64_MAX >> shift)
		return false;
	*ret_size = number << shift;
	return true;
}

int value_limit(const char *text, enum quota_kind kind, uint64_t *ret_limit,
		struct refusal *refusal)
{
	uint32_t count;

	if (is_one_of(text, WORDS("unlimited", "infinity"))) {
		*ret_limit = QUOTA_UNLIMITED;
		return 0;
	}
	if (kind == QUOTA_MEMORY) {
		if (parse_size(text, ret_limit))
			return 0;
		return refuse(
			refusal, -EINVAL,
			"\"%.40s\" is neither a whole size, such as 512M or 4G, nor \"unlimited\"",
			text);
	}
	if (!parse_number(text, UINT32_MAX, &count))
		return refuse(
			refusal, -EINVAL,
			"\"%.40s\" is neither a whole number of at most 32 bits nor \"unlimited\"",
			text);
	*ret_limit = count;
	return 0;
}

int value_netlink(const char *text, enum config_netlink *ret_netlink, struct refusal *refusal)
{
	if (strcasecmp(text, "auto") == 0)
		*ret_netlink = CONFIG_NETLINK_AUTO;
	else if (is_one_of(text, WORDS("on", "yes", "true")))
		*ret_netlink = CONFIG_NETLINK_ON;
	else if (is_off(text))
		*ret_netlink = CONFIG_NETLINK_OFF;
	else
		return refuse(refusal, -EINVAL, "\"%.40s\" is not auto, on or off", text);
	return 0;
}

/* Looks up no name, because a reload must not wait for the network. */
static bool is_numeric_host(const char *host)
{
	char inner[INET6_ADDRSTRLEN];
	struct in6_addr address;
	size_t length = strlen(host);

	if (host[0] != '[' || host[length - 1] != ']')
		return inet_pton(AF_INET, host, &address) == 1;
	(void)snprintf(inner, sizeof(inner), "%.*s", (int)(length - 2), host + 1);
	return inet_pton(AF_INET6, inner, &address) == 1;
}

int value_address(const char *text, char *ret_address, size_t size, struct refusal *refusal)
{
	const char *colon = strrchr(text, ':');
	char host[INET6_ADDRSTRLEN + 2];
	size_t length = colon ? (size_t)(colon - text) : 0;
	uint32_t port;

	if (!text[0] || is_off(text)) {
		ret_address[0] = '\0';
		return 0;
	}
	(void)snprintf(host, sizeof(host), "%.*s", (int)length, text);
	if (is_one_of(host, WORDS("", "localhost")))
		memcpy(host, LOOPBACK, sizeof(LOOPBACK));
	if (length >= sizeof(host) || !is_numeric_host(host) ||
	    !parse_number(colon ? colon + 1 : text, UINT16_MAX, &port) || !port)
		return refuse(
			refusal, -EINVAL,
			"\"%.60s\" is not PORT, IPV4:PORT, [IPV6]:PORT or off, with a port of 1 to 65535",
			text);
	(void)snprintf(ret_address, size, "%s:%u", host, (uint16_t)port);
	return 0;
}
