/* Conversions between InfiniBand's rate codes and speeds. */
#include "client/verbs/abi/exports.h"

/* Codes that rdma-core 44 has no name for. */
enum {
	RATE_800_GBPS = 23,
	RATE_1200_GBPS = 24,
};

enum {
	NONE = -1
};

static const struct rate {
	int code;
	int mbps; /* the signalling rate, which from FDR on is above the nominal one */
	int mult; /* in units of 2.5 Gbit/s; libibverbs has none for FDR and EDR */
} rates[] = {
	{ IBV_RATE_2_5_GBPS, 2500, 1 },
	{ IBV_RATE_5_GBPS, 5000, 2 },
	{ IBV_RATE_10_GBPS, 10000, 4 },
	{ IBV_RATE_14_GBPS, 14062, NONE },
	{ IBV_RATE_20_GBPS, 20000, 8 },
	{ IBV_RATE_25_GBPS, 25781, NONE },
	{ IBV_RATE_28_GBPS, 28125, 11 },
	{ IBV_RATE_30_GBPS, 30000, 12 },
	{ IBV_RATE_40_GBPS, 40000, 16 },
	{ IBV_RATE_50_GBPS, 53125, 20 },
	{ IBV_RATE_56_GBPS, 56250, NONE },
	{ IBV_RATE_60_GBPS, 60000, 24 },
	{ IBV_RATE_80_GBPS, 80000, 32 },
	{ IBV_RATE_100_GBPS, 103125, NONE },
	{ IBV_RATE_112_GBPS, 112500, NONE },
	{ IBV_RATE_120_GBPS, 120000, 48 },
	{ IBV_RATE_168_GBPS, 168750, NONE },
	{ IBV_RATE_200_GBPS, 206250, NONE },
	{ IBV_RATE_300_GBPS, 309375, NONE },
	{ IBV_RATE_400_GBPS, 425000, 160 },
	{ IBV_RATE_600_GBPS, 637500, 240 },
	{ RATE_800_GBPS, 850000, 320 },
	{ RATE_1200_GBPS, 1275000, 480 },
	{ IBV_RATE_MAX, NONE, NONE }, /* ends every search that finds nothing */
};

static const struct rate *rate_by_code(int code)
{
	const struct rate *rate = rates;

	while (rate->code != IBV_RATE_MAX && rate->code != code)
		rate++;
	return rate;
}

int ibv_rate_to_mult(enum ibv_rate rate)
{
	return rate_by_code(rate)->mult;
}

int ibv_rate_to_mbps(enum ibv_rate rate)
{
	return rate_by_code(rate)->mbps;
}

enum ibv_rate mult_to_ibv_rate(int mult)
{
	const struct rate *rate = rates;

	while (rate->code != IBV_RATE_MAX && (rate->mult == NONE || rate->mult != mult))
		rate++;
	return rate->code;
}

enum ibv_rate mbps_to_ibv_rate(int mbps)
{
	const struct rate *rate = rates;

	while (rate->code != IBV_RATE_MAX && rate->mbps != mbps)
		rate++;
	return rate->code;
}
