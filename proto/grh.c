#include "proto/grh.h"

#include <errno.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <string.h>

#include "common/util.h"
#include "proto/device.h"
#include "proto/packet.h"

enum {
	/* UDP, BTH, DETH and ICRC. */
	DATAGRAM_OVERHEAD = 8 + 12 + 8 + 4,
	IPV4_OFFSET = GRH_SIZE - sizeof(struct iphdr),
};

static const uint8_t mapped_prefix[12] = { [10] = 0xff, [11] = 0xff };

bool gid_is_ipv4(const union ibv_gid *gid)
{
	return memcmp(gid->raw, mapped_prefix, sizeof(mapped_prefix)) == 0;
}

static uint32_t gid_to_ipv4(const union ibv_gid *gid)
{
	uint32_t address;

	memcpy(&address, gid->raw + sizeof(mapped_prefix), sizeof(address));
	return address;
}

union ibv_gid gid_from_ipv4(uint32_t address)
{
	union ibv_gid gid;

	memcpy(mempcpy(gid.raw, mapped_prefix, sizeof(mapped_prefix)), &address, sizeof(address));
	return gid;
}

/* 0 for a header whose checksum is right. */
static uint16_t ipv4_checksum(const struct iphdr *header)
{
	uint16_t words[sizeof(*header) / sizeof(uint16_t)];
	uint32_t sum = 0;

	memcpy(words, header, sizeof(words));
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		sum += words[i];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

static void write_ipv4(char *grh, const struct grh_fields *fields, uint32_t udp_length)
{
	struct iphdr header = {
		.version = IPVERSION,
		.ihl = sizeof(header) / sizeof(uint32_t),
		.tos = fields->traffic_class,
		.tot_len = htons(sizeof(header) + udp_length),
		.frag_off = htons(IP_DF),
		.ttl = fields->hop_limit,
		.protocol = IPPROTO_UDP,
		.saddr = gid_to_ipv4(&fields->sgid),
		.daddr = gid_to_ipv4(&fields->dgid),
	};

	header.check = ipv4_checksum(&header);
	memset(grh, 0, IPV4_OFFSET);
	memcpy(grh + IPV4_OFFSET, &header, sizeof(header));
}

static void write_ipv6(char *grh, const struct grh_fields *fields, uint32_t udp_length)
{
	struct ip6_hdr header;

	header.ip6_flow = htonl(6U << 28 | fields->traffic_class << 20 |
				(fields->flow_label & FLOW_LABEL_MASK));
	header.ip6_plen = htons(udp_length);
	header.ip6_nxt = IPPROTO_UDP;
	header.ip6_hlim = fields->hop_limit;
	memcpy(&header.ip6_src, &fields->sgid, sizeof(fields->sgid));
	memcpy(&header.ip6_dst, &fields->dgid, sizeof(fields->dgid));
	memcpy(grh, &header, sizeof(header));
}

void grh_write(void *grh, const struct grh_fields *fields, uint32_t length, bool immediate)
{
	uint32_t udp_length =
		DATAGRAM_OVERHEAD + (immediate ? sizeof(uint32_t) : 0) + ALIGN_UP(length, 4);

	if (gid_is_ipv4(&fields->dgid))
		write_ipv4(grh, fields, udp_length);
	else
		write_ipv6(grh, fields, udp_length);
}

int grh_read(const void *grh, struct grh_fields *ret_fields)
{
	struct grh_fields fields = { 0 };
	struct ip6_hdr ipv6;
	struct iphdr ipv4;

	memcpy(&ipv6, grh, sizeof(ipv6));
	memcpy(&ipv4, (const char *)grh + IPV4_OFFSET, sizeof(ipv4));
	if (ntohl(ipv6.ip6_flow) >> 28 == 6) {
		memcpy(&fields.sgid, &ipv6.ip6_src, sizeof(fields.sgid));
		memcpy(&fields.dgid, &ipv6.ip6_dst, sizeof(fields.dgid));
		fields.flow_label = ntohl(ipv6.ip6_flow) & FLOW_LABEL_MASK;
		fields.traffic_class = ntohl(ipv6.ip6_flow) >> 20;
		fields.hop_limit = ipv6.ip6_hlim;
	} else if (ipv4.version == IPVERSION && ipv4_checksum(&ipv4) == 0) {
		fields.sgid = gid_from_ipv4(ipv4.saddr);
		fields.dgid = gid_from_ipv4(ipv4.daddr);
		fields.traffic_class = ipv4.tos;
		fields.hop_limit = ipv4.ttl;
	} else {
		return -EINVAL;
	}
	*ret_fields = fields;
	return 0;
}
