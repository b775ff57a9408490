/* What traffic is made of: sizes, patterns, and fenced memory. */
#include "job.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

enum { FENCE = 32, FENCE_BYTE = 0xa5 };
enum { NOISE_SIZE = 9 * MIB, NOISE_STARTS = 64 * KIB };
#define ARENA_SIZE (4096 * VBUF_MIB)

/* Pages of a rank, used again and again so that registrations are found in the cache. */
struct slot {
    char *pages;
    struct slot *next_free, *next;
};

static struct slot *slots;
static char *arena; /* so that a seed gives the same overlaps every time */
static size_t arena_used;

/* Mostly small, often next to a power of two or a slot's size, and now and then the most. */
size_t any_size(size_t most)
{
    size_t scale = (size_t)1 << sim_random(64 - __builtin_clzll(most));
    size_t sizes[] = {sim_random(64),        sim_random(64),        sim_random(VBUF_SLOT_SIZE + 16),
                      sim_random(2 * scale), sim_random(2 * scale), scale + sim_random(130) - 1,
                      most - sim_random(2)};
    return vbuf_min(most, sizes[sim_random(VBUF_COUNT(sizes) - sim_chance(75))]);
}

const char *some_noise(size_t size)
{
    static uint64_t noise[(NOISE_SIZE + NOISE_STARTS) / sizeof(uint64_t)];
    static size_t filled;
    SIM_REQUIRE(size <= NOISE_SIZE, "the test has no pattern of %zu bytes", size);
    for (; filled * sizeof *noise < size + NOISE_STARTS; filled++)
        noise[filled] = vbuf_mix(vbuf_mix(1, filled), 2);
    return (const char *)noise + sim_random(NOISE_STARTS);
}

static size_t slot_size(void)
{
    return vbuf_round_up(job.largest_transfer, PAGE) + 2 * PAGE;
}

struct slot *take_slot(struct rank *rank)
{
    struct slot *slot = rank->free_slots;
    if (slot) {
        rank->free_slots = slot->next_free;
        return slot;
    }
    if (!arena)
        arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    SIM_REQUIRE(arena != MAP_FAILED && arena_used + slot_size() <= ARENA_SIZE, "the arena is full");
    slot = sim_alloc(sizeof *slot);
    *slot = (struct slot){.pages = arena + arena_used, .next = slots};
    arena_used += slot_size();
    return slots = slot;
}

bool is_transfer_memory(const void *address)
{
    return vbuf_within((uintptr_t)address, 1, (uintptr_t)arena, arena_used);
}

char *lay_out(const struct slot *slot, const char *bytes, size_t size, size_t alignment)
{
    char *start = slot->pages + FENCE + sim_random(PAGE) / alignment * alignment;
    memset(start - FENCE, FENCE_BYTE, FENCE);
    memcpy(start, bytes, size);
    memset(start + size, FENCE_BYTE, FENCE);
    return start;
}

void give_slot(struct rank *rank, struct slot *slot, const void *range, size_t size)
{
    const unsigned char *start = range;
    for (int i = 0; i < FENCE; i++)
        SIM_REQUIRE(start[-1 - i] == FENCE_BYTE && start[size + i] == FENCE_BYTE,
                    "rank %d: a transfer wrote outside its buffer", rank->index);
    if (sim_chance(20)) {
        sim_release_pages(slot->pages, slot_size());
        vbuf_memory_released(rank_enter(rank), slot->pages, slot_size());
    }
    slot->next_free = rank->free_slots;
    rank->free_slots = slot;
}

void buffers_reset(void)
{
    for (struct slot *slot; (slot = slots); free(slot))
        slots = slot->next;
    arena_used = 0;
}
