name: cnn-50
_target_: deferkit.networks.PaperCNN
channels: 50
hidden: [250, 125]
