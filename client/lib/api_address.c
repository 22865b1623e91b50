/* The public calls of libusnic: addresses as text. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/api.h"

/* An IPv6 address is in brackets. */
static bool parse_ip(const char *text, size_t length, struct in6_addr *ip)
{
	const bool bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
	char copy[INET6_ADDRSTRLEN];

	if (bracketed) {
		text++;
		length -= 2;
	}
	if (length >= sizeof(copy))
		return false;
	*(char *)mempcpy(copy, text, length) = '\0';
	if (bracketed)
		return inet_pton(AF_INET6, copy, ip) == 1;
	*ip = (struct in6_addr){ .s6_addr32 = { [2] = htonl(0xffff) } };
	return inet_pton(AF_INET, copy, &ip->s6_addr32[3]) == 1;
}

static bool parse_number(const char *text, uint32_t *ret_number)
{
	unsigned long number = strtoul(text, NULL, 10);

	if (!text[0] || text[strspn(text, "0123456789")] || number > QPN_MASK)
		return false;
	*ret_number = number;
	return true;
}

int usnic_address_parse(const char *text, struct usnic_address *ret_address)
{
	struct usnic_address address = { .number = 0 };
	const char *colon;

	if (!text || !ret_address)
		return API_MISSING(text ? "ret_address" : "the text");
	colon = strrchr(text, ':');
	if (!colon || !parse_ip(text, colon - text, &address.ip))
		return API_REFUSE(
			-EINVAL,
			"\"%.80s\" is not of the form 192.0.2.1:7000 or [2001:db8::1]:7000", text);
	if (!parse_number(colon + 1, &address.number))
		return API_REFUSE(-EINVAL, "\"%.80s\" is not a port or a QP number", colon + 1);
	*ret_address = address;
	return 0;
}

int usnic_address_format(const struct usnic_address *address, char *ret_text, size_t size)
{
	char text[USNIC_ADDRESS_TEXT_SIZE];
	char ip[INET6_ADDRSTRLEN];
	int length;

	if (!address || !ret_text)
		return API_MISSING(address ? "ret_text" : "the address");
	if (IN6_IS_ADDR_V4MAPPED(&address->ip))
		length = snprintf(text, sizeof(text), "%s:%u",
				  inet_ntop(AF_INET, &address->ip.s6_addr32[3], ip, sizeof(ip)),
				  address->number);
	else
		length = snprintf(text, sizeof(text), "[%s]:%u",
				  inet_ntop(AF_INET6, &address->ip, ip, sizeof(ip)),
				  address->number);
	if ((size_t)length >= size)
		return API_REFUSE(-ENOSPC, "%s does not fit in %zu bytes", text, size);
	memcpy(ret_text, text, length + 1);
	return 0;
}
