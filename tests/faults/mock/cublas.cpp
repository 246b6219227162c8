// The mock's cuBLASLt loads, and refuses everything.

// clang-format off
#define LW_REFUSE(name) extern "C" int cublasLt##name() { return 1; }
LW_REFUSE(Create) LW_REFUSE(GetVersion) LW_REFUSE(Matmul)
LW_REFUSE(MatmulDescCreate) LW_REFUSE(MatmulDescDestroy) LW_REFUSE(MatmulDescSetAttribute)
LW_REFUSE(MatrixLayoutCreate) LW_REFUSE(MatrixLayoutDestroy) LW_REFUSE(MatrixLayoutSetAttribute)
LW_REFUSE(MatmulPreferenceCreate) LW_REFUSE(MatmulPreferenceDestroy) LW_REFUSE(MatmulPreferenceSetAttribute)
LW_REFUSE(MatmulAlgoGetHeuristic) LW_REFUSE(MatmulAlgoConfigGetAttribute) LW_REFUSE(MatmulAlgoCapGetAttribute)

extern "C" const char* cublasLtGetStatusString() { return "it is a mock"; }
// clang-format on
