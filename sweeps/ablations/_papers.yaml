# How we depart from each paper. A report lists this beside the paper's results. docs/papers.md has the details.
dianet:
  name: Hu et al. 2021
  departures:
    - The paper has no public code, so the branches' equations, the regions' sizes and the head are our interpretation.
    - The paper does not say whether its AUC is of frames or of videos.
    - Unless preprocess=paper is set, faces are found by MTCNN and tracked, where the paper runs RetinaFace.
    - Pairs are augmented, and each is used in both directions.
flow:
  name: Nassif et al. 2022
  departures:
    - The paper scores single flow images, from 120,000 that were filtered by hand from part of each dataset. We
      take 32 from every video, and split by group.
    - Unless preprocess=paper is set, flow is OpenCV's DIS, where the paper has PWC-Net.
    - We train the last two convolutions of every backbone. The paper trains the last three layers, which in a
      ResNet hold no convolution.
    - We choose the checkpoint by validation video AUC.
    - The paper's times are from an RTX 2080 and an eight-core TPU v3.
    - Our ResNet-152V2 is twice as wide as the paper's, because timm has no weights at that width.
full_frame:
  name: Lamichhane et al. 2022
  departures:
    - The paper scores frames, of validation videos that are also in its training set. We score test videos
      that training never saw, except in cells marked leaky.
    - An epoch is 32 frames of each real video and as many fake ones, where the paper takes every frame.
sequence:
  name: Eaton and Naghavi 2020
  departures:
    - Kernel sizes, pooling and the length of each learning-rate stage are our interpretation.
    - Videos with several people or few good faces are left out of training only. We hold out whole parts of DFDC.
benchmark:
  name: each detector's own project
  departures:
    - DeepfakeBench gives frame AUCs, and the others video AUCs. Compare each only with the same kind.
    - We find faces with MTCNN, where they use dlib or RetinaFace. SBI's figures are from its own, unaligned crops.
    - We choose the checkpoint on FaceForensics++'s validation videos. DeepfakeBench chooses it on test data, and GenD
      on other datasets.
    - Our Xception has 299 px inputs and our own augmentation, where DeepfakeBench's has 256 px and theirs.
    - The figures of Effort and GenD are second-hand, and were not checked against their papers.
