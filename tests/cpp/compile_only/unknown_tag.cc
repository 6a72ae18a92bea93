// Must fail to compile with -DUNKNOWN, and say why.

#include "logitkit/epilogue.h"

#ifdef UNKNOWN
struct Tag {};
#else
using Tag = const logitkit::epilogue::Bias&;
#endif

static_assert(logitkit::epilogue::Traits<Tag>::kHasBias);
