// Reductions over a workgroup. All of its threads must call them, and all get the result.

shared uint subgroup_results[kUsualThreads / kQuadLanes];

#define WORKGROUP_REDUCTION(name, Type, in_subgroup, combine, to_bits, from_bits) \
  Type name(Type value) { \
    value = in_subgroup(value); \
    barrier(); \
    if (subgroupElect()) subgroup_results[gl_SubgroupID] = to_bits(value); \
    barrier(); \
    Type result = from_bits(subgroup_results[0]); \
    for (uint i = 1; i < gl_NumSubgroups; ++i) result = combine(result, from_bits(subgroup_results[i])); \
    return result; \
  }

WORKGROUP_REDUCTION(workgroup_sum, float, subgroupAdd, plus, floatBitsToUint, uintBitsToFloat)
WORKGROUP_REDUCTION(workgroup_max, float, subgroupMax, max, floatBitsToUint, uintBitsToFloat)
WORKGROUP_REDUCTION(workgroup_min, int, subgroupMin, min, uint, int)

/// The factor of an RMSNorm over `width` values, from each thread's sum of squares.
float inverse_rms(float squares, int width, float epsilon) {
  return inversesqrt(workgroup_sum(squares) / float(width) + epsilon);
}
