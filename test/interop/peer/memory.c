#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "peer.h"

enum { MAX_REGIONS = 256 };

static struct region regions[MAX_REGIONS];
static unsigned region_count;

struct region *next_region(void)
{
	uint64_t index = next_number();
	require(index < region_count, "no such region");
	return &regions[index];
}

// register ACCESS LENGTH, then that many bytes -> REGION ADDRESS KEY
void do_register(void)
{
	int access = next_number();
	size_t length = next_number();
	size_t room = length + 1; // a region cannot be empty
	void *memory = malloc(room);
	require(memory && region_count < MAX_REGIONS, "no room for a region");
	require(fread(memory, 1, length, stdin) == length, "the region's bytes are missing");

	struct ibv_mr *mr = ibv_reg_mr(session.pd, memory, length ? length : room, access);
	require(mr != NULL, "ibv_reg_mr");
	regions[region_count] = (struct region){mr, {.addr = (uintptr_t)memory, .length = length, .lkey = mr->lkey}};
	answer("%u %" PRIuPTR " %u", region_count++, (uintptr_t)memory, mr->rkey);
}

// contents REGION -> LENGTH, then that many bytes
void do_contents(void)
{
	struct region *region = next_region();
	answer("%u", region->sge.length);
	fwrite(region->mr->addr, 1, region->sge.length, stdout);
}
