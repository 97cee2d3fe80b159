// The excitation that a call names.
#pragma once

#include "excite/clocal.h"
#include "excite/grouped_matmul_shuffle.h"
#include "excite/gsamlp.h"
#include "excite/mixed_encoding.h"
#include "excite/squeeze_excite.h"

namespace chanattn {

template <class A>
std::unique_ptr<Excitation<A>> make_excitation(const Call& call, const Arguments& arguments,
                                               Workspace<A>& workspace) {
  switch (call.excite) {
    case Excite::grouped:
      return std::make_unique<GroupedMatmulShuffle<A>>(call, arguments, workspace);
    case Excite::gsamlp: return std::make_unique<Gsamlp<A>>(call, arguments, workspace);
    case Excite::mixed: return std::make_unique<MixedEncoding<A>>(call, arguments, workspace);
    case Excite::se: return std::make_unique<SqueezeExcite<A>>(call, arguments, workspace);
    case Excite::eca: return std::make_unique<ChannelFilter<A>>(call, arguments, workspace);
    case Excite::clocal: return std::make_unique<CLocal<A>>(call, arguments, workspace);
    default: return std::make_unique<Excitation<A>>(call, arguments, workspace);
  }
}

}  // namespace chanattn
