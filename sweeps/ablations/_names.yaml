# How tables and plots write a recipe, a setting or a dataset. A word that is not here is shown as it is.
gcb: GCB
lab: LAB
left_eye: left eye
right_eye: right eye
lr: learning rate

dianet: DIANet
dianet_plus: DIANet+
xception: Xception
efficientnet_b4: EfficientNet-B4
spsl: SPSL
f3net: F3Net
sbi: SBI
effort: Effort
gend: GenD
mesonet: MesoNet
resnet: ResNet
cnn_rnn: CNN-RNN
cnn3d: 3D CNN
cnn_lstm: CNN-LSTM
model_a: Model-A
model_b: Model-B
model_c: Model-C

all_ideas: all ideas
no_time: no time branch
no_self_blends: no self-blends
no_swap_blends: no swap blends
no_degradations: no degradations
no_framing: no varied framing
no_gend_losses: cross-entropy alone
no_alignment: no alignment

ffpp: FF++
celebdf: Celeb-DF
dfdc: DFDC
dfdc_preview: DFDC preview
celebdf_pp: Celeb-DF++
deeperforensics: DeeperForensics
dfd: DFD
fakeavceleb: FakeAVCeleb
ffiw: FFIW
wilddeepfake: WildDeepfake
