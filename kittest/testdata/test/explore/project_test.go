package explore

import "example.com/widgets/internal/controller"

const configDir = "../../config"

var scheme, setUp = controller.Scheme, controller.SetUp
