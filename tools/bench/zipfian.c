#include <math.h>

#include "base/random.h"
#include "bench.h"

#define THETA 0.99

static double zeta_of(uint64_t count)
{
    double sum = 0;
    for (uint64_t rank = 1; rank <= count; rank++)
        sum += pow((double)rank, -THETA);
    return sum;
}

void zipfian_init(struct zipfian *z, uint64_t count)
{
    z->count = count;
    z->zeta = zeta_of(count);
    z->eta = count > 2 ? (1 - pow(2 / (double)count, 1 - THETA)) / (1 - zeta_of(2) / z->zeta) : 0;
}

uint64_t zipfian_next(const struct zipfian *z, uint64_t *random)
{
    double uniform = (double)(random_next(random) >> 11) * 0x1p-53;
    if (uniform * z->zeta < 1 + pow(0.5, THETA))
        return uniform * z->zeta >= 1;
    double rank = (double)z->count * pow(z->eta * (uniform - 1) + 1, 1 / (1 - THETA));
    return MIN((uint64_t)rank, z->count - 1);
}
