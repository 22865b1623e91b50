#include "daemon/net/route.h"

#include <errno.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <string.h>

#include "common/util.h"

enum {
	DISCARD_PORT = 9,
	ANSWER_SIZE_MAX = 8192,
};

union answer {
	struct nlmsghdr header;
	char bytes[ANSWER_SIZE_MAX];
};

static int family_of(const struct in6_addr *address)
{
	return IN6_IS_ADDR_V4MAPPED(address) ? AF_INET : AF_INET6;
}

static int size_of(const struct in6_addr *address)
{
	return family_of(address) == AF_INET ? sizeof(struct in_addr) : sizeof(*address);
}

static int put_address(struct nl_msg *message, int type, const struct in6_addr *address)
{
	return nla_put(message, type, size_of(address),
		       address->s6_addr + sizeof(*address) - size_of(address));
}

/* The size tells the family. Changes nothing if there is no address. */
static void get_address(const struct nlattr *attribute, size_t offset, struct in6_addr *address)
{
	size_t size = attribute ? (size_t)nla_len(attribute) - offset : 0;

	if (size != sizeof(struct in_addr) && size != sizeof(*address))
		return;
	*address = (struct in6_addr){ .s6_addr32[2] = htonl(0xffff) };
	memcpy(address->s6_addr + sizeof(*address) - size, (char *)nla_data(attribute) + offset,
	       size);
}

/* The kernel has answered by the time that send() returns, so this never waits. */
static int ask(struct nl_msg *question, union answer *answer)
{
	const struct nlmsghdr *header = nlmsg_hdr(question);
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
	ssize_t size = -1;
	int error;

	/* Once it is connected, only the kernel can send to it. */
	if (fd >= 0 &&
	    connect(fd, (struct sockaddr *)&(struct sockaddr_nl){ .nl_family = AF_NETLINK },
		    sizeof(struct sockaddr_nl)) == 0 &&
	    send(fd, header, header->nlmsg_len, 0) >= 0)
		size = recv(fd, answer, sizeof(*answer), 0);
	error = size < 0 ? -errno : 0;
	close_fd(&fd);
	if (size < 0)
		return error;
	if (!nlmsg_ok(&answer->header, (int)size))
		return -EBADMSG;
	if (answer->header.nlmsg_type == NLMSG_ERROR)
		return ((const struct nlmsgerr *)nlmsg_data(&answer->header))->error ?: -EBADMSG;
	return 0;
}

static int ask_for_route(const struct route_question *question, unsigned int flags,
			 union answer *answer)
{
	const bool has_source = !IN6_IS_ADDR_UNSPECIFIED(&question->source);
	struct rtmsg header = {
		.rtm_family = family_of(&question->destination),
		.rtm_dst_len = size_of(&question->destination) * 8,
		.rtm_src_len = has_source ? size_of(&question->source) * 8 : 0,
		.rtm_flags = flags,
	};
	struct nl_msg *message = nlmsg_alloc_simple(RTM_GETROUTE, NLM_F_REQUEST);
	int error = -ENOMEM;

	if (message && !nlmsg_append(message, &header, sizeof(header), NLMSG_ALIGNTO) &&
	    !put_address(message, RTA_DST, &question->destination) &&
	    !(has_source && put_address(message, RTA_SRC, &question->source)) &&
	    !nla_put_u32(message, RTA_OIF, question->netdev_index))
		error = ask(message, answer);
	nlmsg_free(message);
	return error;
}

static uint8_t hop_limit_of(const struct nlattr *metrics)
{
	const struct nlattr *limit =
		metrics ? nla_find(nla_data(metrics), nla_len(metrics), RTAX_HOPLIMIT) : NULL;

	return limit ? MIN(nla_get_u32(limit), UINT8_MAX) : 0;
}

int route_find(const struct route_question *question, struct ip_route *ret_route)
{
	struct ip_route route = { .source = question->source, .next_hop = question->destination };
	struct nlattr *attributes[RTA_MAX + 1];
	union answer answer = { 0 };
	int error = ask_for_route(question, 0, &answer);
	const struct rtmsg *header = nlmsg_data(&answer.header);

	if (error)
		return error;
	if (nlmsg_parse(&answer.header, sizeof(*header), attributes, RTA_MAX, NULL) < 0)
		return -EBADMSG;
	if (!attributes[RTA_OIF] ||
	    (header->rtm_type != RTN_UNICAST && header->rtm_type != RTN_MULTICAST))
		return -ENETUNREACH;
	route.netdev_index = nla_get_u32(attributes[RTA_OIF]);
	if (question->netdev_index && route.netdev_index != question->netdev_index)
		return -ENETUNREACH;
	route.hop_limit = hop_limit_of(attributes[RTA_METRICS]);
	if (IN6_IS_ADDR_UNSPECIFIED(&route.source))
		get_address(attributes[RTA_PREFSRC], 0, &route.source);
	get_address(attributes[RTA_GATEWAY], 0, &route.next_hop);
	get_address(attributes[RTA_VIA], sizeof(struct rtvia), &route.next_hop);
	/* Given an interface, IPv4 makes up a route where its tables have none. */
	if (question->netdev_index && header->rtm_family == AF_INET &&
	    header->rtm_type == RTN_UNICAST && ask_for_route(question, RTM_F_FIB_MATCH, &answer))
		return -ENETUNREACH;
	*ret_route = route;
	return 0;
}

enum neighbour_state route_neighbour_state(const struct ip_route *route)
{
	struct ndmsg header = { .ndm_family = family_of(&route->next_hop),
				.ndm_ifindex = (int)route->netdev_index };
	struct nl_msg *message = nlmsg_alloc_simple(RTM_GETNEIGH, NLM_F_REQUEST);
	union answer answer = { 0 };
	uint16_t state = NUD_NONE;

	if (message && !nlmsg_append(message, &header, sizeof(header), NLMSG_ALIGNTO) &&
	    !put_address(message, NDA_DST, &route->next_hop) && !ask(message, &answer))
		state = ((const struct ndmsg *)nlmsg_data(&answer.header))->ndm_state;
	nlmsg_free(message);
	switch (state) {
	case NUD_NONE:
		return NEIGHBOUR_UNKNOWN;
	case NUD_INCOMPLETE:
		return NEIGHBOUR_SOUGHT;
	case NUD_FAILED:
		return NEIGHBOUR_SILENT;
	default:
		return NEIGHBOUR_FOUND;
	}
}

/* Without privilege, only a packet makes the kernel ask: an empty one, to the discard port. */
void route_seek_neighbour(const struct ip_route *route)
{
	const struct sockaddr_in ipv4 = { .sin_family = AF_INET,
					  .sin_port = htons(DISCARD_PORT),
					  .sin_addr.s_addr = route->next_hop.s6_addr32[3] };
	const struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6,
					   .sin6_port = htons(DISCARD_PORT),
					   .sin6_addr = route->next_hop };
	const int family = family_of(&route->next_hop);
	int fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &route->netdev_index,
				  sizeof(route->netdev_index)) == 0)
		(void)sendto(fd, "", 0, 0,
			     family == AF_INET ? (const struct sockaddr *)&ipv4
					       : (const struct sockaddr *)&ipv6,
			     family == AF_INET ? sizeof(ipv4) : sizeof(ipv6));
	close_fd(&fd);
}
